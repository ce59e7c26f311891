FROM python:3.14-slim AS build
WORKDIR /source
RUN python -m venv /opt/bregma
COPY pyproject.toml requirements.lock README.md ./
COPY core core
COPY service service
RUN /opt/bregma/bin/pip install --no-cache-dir --constraint requirements.lock '.[distributed,postgres,telemetry]'

FROM python:3.14-slim
COPY --from=build /opt/bregma /opt/bregma
RUN useradd --uid 10001 --no-create-home --home-dir /var/cache/bregma bregma \
    && install -d -o bregma -g bregma -m 700 /data /sources /var/cache/bregma
USER 10001:10001
# The host needs BREGMA_API_KEYS or BREGMA_GATEWAY_AUTHENTICATES beside it.
ENV PATH=/opt/bregma/bin:$PATH \
    BREGMA_HOST=0.0.0.0 \
    BREGMA_DATA_DIR=/data \
    BREGMA_CACHE_DIR=/var/cache/bregma
# Spares the first start its minute of compiling, on the same kind of processor.
RUN python -c "from bregma_service.pool.warmup import warm_up; warm_up()"
# The only two places that are written to.
VOLUME /data /var/cache/bregma
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-c", \
    "import http.client, os; p = os.environ.get('BREGMA_PORT', ''); c = http.client.HTTPConnection('127.0.0.1', int(p) if p.isdigit() else 8000); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["bregma"]
CMD ["serve"]
