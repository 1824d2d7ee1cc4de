FROM local/clients:1
WORKDIR /app
