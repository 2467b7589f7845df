# docker build -t podyard .
# docker run -p 127.0.0.1:7451-7452:7451-7452 -v podyard:/data -e PODYARD_TOKEN podyard
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY . /src
RUN python3 -m venv /opt/podyard \
 && /opt/podyard/bin/pip install --no-cache-dir -c /src/constraints.txt '/src[postgres]'

FROM ${BASE}
COPY --from=build /opt/podyard /opt/podyard
RUN install -d -o 10001 -g 10001 -m 0700 /data
ENV PATH=/opt/podyard/bin:$PATH PODYARD_HOME=/data
USER 10001:10001
VOLUME /data
EXPOSE 7451 7452
ENTRYPOINT ["podyard"]
# Publish the ports on loopback only, or replace the last flag with --tls-cert and --tls-key.
CMD ["serve", "--listen", "0.0.0.0:7451", "--http", "0.0.0.0:7452", "--allow-plaintext"]
