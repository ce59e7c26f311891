# nginx in front of two replicas that share PostgreSQL and a volume. See docs/operations.md.
x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

x-replica: &replica
  <<: *hardened
  build: .
  init: true
  # Each replica sizes its memory budget from this.
  mem_limit: ${BREGMA_REPLICA_MEMORY:-8g}
  stop_grace_period: 35s
  environment:
    BREGMA_API_KEYS: ${BREGMA_API_KEYS:?set it to one or more random keys, comma-separated}
    BREGMA_PATH_PREFIX: ${BREGMA_PATH_PREFIX:-}
    BREGMA_DATABASE_URL: postgresql://bregma@database/bregma
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it to a random password}
    BREGMA_SOURCE_ROOT: ${BREGMA_SOURCE_ROOT:-}
    BREGMA_DASK_SCHEDULER: ${BREGMA_DASK_SCHEDULER:-}
  volumes:
    - jobs:/data
    - kernels:/var/cache/bregma
    - &sources ${BREGMA_SOURCES:-sources}:/sources
  networks: [front, back, dask]
  depends_on: [database]

# Whoever can reach a Dask port can run code, so none is published. See docs/distributed.md.
x-dask: &dask
  <<: *hardened
  profiles: [distributed]
  build: .
  init: true
  tmpfs: [/tmp]
  networks: [dask]
  healthcheck: {disable: true}

services:
  gateway:
    <<: *hardened
    image: nginx:stable-alpine
    user: nginx
    entrypoint: [nginx, -p, /var/tmp, -e, stderr, -c, /etc/nginx/nginx.conf]
    ports:
      - ${BREGMA_PUBLISH:-127.0.0.1:8000}:8080
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
      # Uploads wait here, so that they can be sent again to the other replica.
      - uploads:/var/tmp
    networks: [front]
    depends_on:
      bregma-1: {condition: service_healthy}
      bregma-2: {condition: service_healthy}

  bregma-1: *replica
  bregma-2: *replica

  database:
    image: postgres:17-alpine
    restart: unless-stopped
    logging: *logging
    environment:
      POSTGRES_USER: bregma
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    networks: [back]
    healthcheck:
      test: [CMD, pg_isready, --username=bregma]
      interval: 10s

  dask-scheduler:
    <<: *dask
    entrypoint: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]

  dask-worker:
    <<: *dask
    entrypoint:
      [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    # Dask takes its memory limit, and Bregma its share of it, from this.
    mem_limit: ${BREGMA_DASK_WORKER_MEMORY:-4g}
    scale: ${BREGMA_DASK_WORKERS:-2}
    volumes:
      - *sources
      - dask-kernels:/var/cache/bregma
    depends_on: [dask-scheduler]

networks:
  front:
  back:
    internal: true
  dask:
    internal: true

volumes:
  dask-kernels:
  database:
  jobs:
  kernels:
  sources:
  uploads:
