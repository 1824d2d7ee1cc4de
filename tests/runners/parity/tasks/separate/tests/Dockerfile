FROM local/clients:1
COPY test.sh /tests/test.sh
RUN chmod +x /tests/test.sh && touch /verifiers-own
