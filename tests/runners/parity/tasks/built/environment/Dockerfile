ARG BASE=local/clients:1
FROM ${BASE} AS maker
RUN curl -fsS https://files.test/hello >/fetched

FROM ${BASE}
RUN apt-get update && apt-get install -y greeter && useradd -m -G users dev && install -d -o dev /app
COPY --from=maker /fetched /opt/fetched
COPY --chown=dev:users . /app/
ENV PYTHONPATH=/app PATH=/app/bin:$PATH
WORKDIR /app
USER dev
RUN mkdir bin && ln -s /usr/bin/true bin/own-tool
ENTRYPOINT ["sh", "-c", "id -un >/tmp/entered; exec \"$@\"", "entrypoint"]
