FROM python:3.11-slim-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
# Add delta for `publish --delta`. Its library alone takes 150 MB.
ARG EXTRAS=celery,iceberg,msk,otlp
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY deploy/trim_install.py trim_install.py
COPY schemas schemas
COPY stream_svc stream_svc
RUN python -m venv --without-pip /opt/stream-svc \
 && python -m pip --python /opt/stream-svc/bin/python \
    install --no-cache-dir --no-compile --only-binary :all: --constraint constraints.txt ".[$EXTRAS]" \
 && /opt/stream-svc/bin/python -I trim_install.py

FROM python:3.11-slim-trixie
LABEL org.opencontainers.image.title="stream-svc" \
      org.opencontainers.image.description="Batch job events from Kafka to live metrics and an exactly-once Parquet lake"
# A new named volume at /data takes that folder's owner.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp stream-svc \
 && install --directory --owner 10001 --group 10001 /data
COPY --from=build /opt/stream-svc /opt/stream-svc
COPY deploy/healthcheck.py /opt/stream-svc/healthcheck.py
# It writes only to /tmp and the lake, so the root file system may be read-only.
ENV PATH=/opt/stream-svc/bin:$PATH \
    HOME=/tmp \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    STREAM_SVC_HTTP=0.0.0.0:9464
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
EXPOSE 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "/opt/stream-svc/healthcheck.py", "/healthz"]
# No shell stands between SIGTERM and the service.
ENTRYPOINT ["stream-svc"]
CMD ["run"]
