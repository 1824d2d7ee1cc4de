ARG FH_IMAGE=python:3.12-bookworm
FROM ${FH_IMAGE}
WORKDIR /app
COPY history.sh /tmp/history.sh
RUN bash /tmp/history.sh && rm /tmp/history.sh
