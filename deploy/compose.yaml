# Fanin on the CPU. Add compose.gpu.yaml for a GPU, and `--profile monitoring` for Prometheus and Grafana.
# `WORKERS=4 docker compose --profile workers up -d` adds four workers, for distributed graphs.
# `--profile replica` adds a read replica.
name: fanin

x-service: &service
  restart: unless-stopped # Fanin exits with status 3 when its device dies, and only a new process mends that
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  logging:
    driver: local # rotates

x-settings: &settings # one with no value is passed on from the shell or .env, if it is set there
  FANIN_DEVICE: cpu
  FANIN_API_KEY:
  FANIN_API_KEY_FILE:
  FANIN_READ_API_KEY:
  FANIN_READ_API_KEY_FILE:
  FANIN_TLS_CERT:
  FANIN_TLS_KEY:
  FANIN_CA_FILE:
  FANIN_MEMORY_LIMIT:
  FANIN_QUEUE_LIMIT:
  FANIN_BODY_LIMIT:
  FANIN_UNNAMED_TTL:
  FANIN_IDLE_TIMEOUT:
  FANIN_DRAIN_TIMEOUT:
  FANIN_ADAPTIVE:
  FANIN_ALLOWED_HOSTS: ${FANIN_ALLOWED_HOSTS:+${FANIN_ALLOWED_HOSTS},fanin,replica} # as the containers call them
  FANIN_ALLOWED_ORIGINS:
  FANIN_KERNEL_CACHE_MB:
  FANIN_BUFFER_POOL_MB:
  OMP_NUM_THREADS:
  FANIN_LOG_LEVEL:

services:
  fanin:
    <<: *service
    image: fanin:cpu
    pull_policy: build
    build:
      context: ..
      target: cpu
    init: true
    stop_grace_period: ${FANIN_DRAIN_TIMEOUT:-20}s10s # the drain, and ten seconds more
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${REST_PORT:-8000}:8000
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${FLIGHT_PORT:-8815}:8815
    environment:
      <<: *settings
      FANIN_WORKERS:
      FANIN_WORKER_TIMEOUT:
      FANIN_COORDINATOR: ${WORKERS:+coordinator:8816} # that name is its address on the workers' network alone
    networks:
      default:
      workers:
        aliases: [coordinator]
    volumes:
      - data:/data
      - kernels:/var/cache/fanin
      - ./secrets:/secrets:ro

  replica:
    <<: *service
    profiles: [replica]
    image: fanin:cpu
    pull_policy: never # it is the one that `fanin` builds
    depends_on: [fanin]
    init: true
    stop_grace_period: ${FANIN_DRAIN_TIMEOUT:-20}s10s
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${REPLICA_REST_PORT:-8001}:8000
      - ${PUBLISH_ADDRESS:-127.0.0.1}:${REPLICA_FLIGHT_PORT:-8816}:8815
    environment:
      <<: *settings
      FANIN_FOLLOW: ${FANIN_FOLLOW-http${FANIN_TLS_CERT:+s}://fanin:8000} # set and empty, it promotes the replica
      FANIN_FOLLOW_API_KEY:
      FANIN_FOLLOW_API_KEY_FILE:
    volumes:
      - replica:/data
      - kernels:/var/cache/fanin
      - ./secrets:/secrets:ro

  worker:
    <<: *service
    profiles: [workers]
    image: fanin:cpu
    pull_policy: never # it is the one that `fanin` builds
    depends_on: [fanin]
    init: true
    command: [worker]
    scale: ${WORKERS:-0}
    healthcheck:
      disable: true # the coordinator watches it
    environment:
      FANIN_COORDINATOR: coordinator:8816
      FANIN_DEVICE: cpu
      FANIN_ADAPTIVE:
      FANIN_MEMORY_LIMIT:
      FANIN_LOG_LEVEL:
      FANIN_KERNEL_CACHE_MB:
      FANIN_BUFFER_POOL_MB:
      OMP_NUM_THREADS: ${WORKER_THREADS:-1}
    networks: [workers]
    volumes:
      - kernels:/var/cache/fanin

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    entrypoint: [sh, /etc/fanin/start.sh]
    command: [--storage.tsdb.path=/prometheus]
    group_add: ["10001"] # Fanin's, for a key file
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    environment:
      SCRAPE_ADDRESS: fanin:8000
      SCRAPE_REPLICA:
      SCRAPE_TLS: ${FANIN_TLS_CERT:+on}
      SCRAPE_KEY: ${FANIN_READ_API_KEY:-${FANIN_API_KEY:-}}
      SCRAPE_KEY_FILE: ${FANIN_READ_API_KEY_FILE:-${FANIN_API_KEY_FILE:-}}
    volumes:
      - prometheus:/prometheus
      - ./prometheus:/etc/fanin:ro
      - ./secrets:/secrets:ro

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fanin.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

networks:
  workers:
    internal: true # what passes between workers is neither authenticated nor encrypted

volumes:
  data:
  replica:
  kernels:
  prometheus:
  grafana:
