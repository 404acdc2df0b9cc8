# A stack for development: see docs/guides/deploy.md. Its keys are no secret.
name: stream-svc

x-product: &product
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure
  stop_grace_period: 45s  # the last flush may take 20 s

x-often: &often
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.3.1
    environment:
      CLUSTER_ID: c3RyZWFtLXN2Yy1sb2NhbA
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *often
      # Kafka's own tools would start a JVM each time. create-topic waits for the rest.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/19092"]

  create-topic:
    image: apache/kafka:4.3.1
    command:
      - /opt/kafka/bin/kafka-topics.sh
      - --bootstrap-server=kafka:19092
      - --create
      - --if-not-exists
      - --topic=job-events
      - --partitions=6
      # By size alone, so that a stack left off for weeks has no gap when it comes back.
      - --config=retention.ms=-1
      - --config=retention.bytes=268435456
      - --config=segment.bytes=67108864
    restart: on-failure:3
    depends_on:
      kafka: {condition: service_healthy}

  s3:
    image: chrislusf/seaweedfs:4.48
    # It stores its own address, so it gets a name that outlasts the container.
    command: [mini, -dir=/data, -ip=s3, -master.telemetry=false, -admin.ui=false, -webdav=false]
    environment:
      AWS_ACCESS_KEY_ID: &key development
      AWS_SECRET_ACCESS_KEY: &secret development-secret
      S3_BUCKET: lake
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *often
      # Healthy once the bucket is there.
      test:
        - CMD-SHELL
        - >-
          curl --fail --silent --head --aws-sigv4 aws:amz:us-east-1:s3
          --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" "http://127.0.0.1:8333/$$S3_BUCKET"

  schema-registry:
    image: ghcr.io/aiven-open/karapace:6.2.4
    entrypoint: [python3, -m, karapace]
    environment:
      KARAPACE_KARAPACE_REGISTRY: "true"
      KARAPACE_BOOTSTRAP_URI: kafka:19092
      KARAPACE_HOST: 0.0.0.0
      KARAPACE_PORT: 8081
      KARAPACE_ADVERTISED_HOSTNAME: schema-registry
      KARAPACE_LOG_LEVEL: WARNING
    ports: ["127.0.0.1:8081:8081"]
    restart: on-failure
    healthcheck:
      <<: *often
      test: [CMD, python3, /opt/karapace/healthcheck.py, "http://127.0.0.1:8081/_health"]
    depends_on:
      create-topic: {condition: service_completed_successfully}

  stream-svc:
    <<: *product
    command: [run]
    environment:
      STREAM_SVC_BROKERS: kafka:19092
      STREAM_SVC_TOPIC: job-events
      STREAM_SVC_LAKE: s3://lake/dev
      STREAM_SVC_SCHEMA_REGISTRY: http://schema-registry:8081
      STREAM_SVC_FLUSH_INTERVAL: 15s
      STREAM_SVC_MEMORY_BUDGET: 256MiB
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: *key
      AWS_SECRET_ACCESS_KEY: *secret
      AWS_EC2_METADATA_DISABLED: "true"
    # Each replica gets a free port: `docker compose port stream-svc 9464` names it.
    ports: ["127.0.0.1::9464"]
    healthcheck:
      <<: *often
      test: [CMD, python, /opt/stream-svc/healthcheck.py, /readyz]
    depends_on:
      create-topic: {condition: service_completed_successfully}
      s3: {condition: service_healthy}
      # It waits for the registry by itself, once a record needs it.
      schema-registry: {condition: service_started}

  simulator:
    <<: *product
    command: [simulate, --brokers=kafka:19092, --topic=job-events]
    healthcheck: {disable: true}  # it serves nothing
    depends_on:
      stream-svc: {condition: service_healthy}

  prometheus:
    image: quay.io/prometheus/prometheus:v3.14.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:13.2.4
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      # Or each start would replace the image's Prometheus plugin with one from the internet.
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jobs.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/stream-svc.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/stream-svc.yml:ro
      - ./deploy/helm/files/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  kafka:
  s3:
  prometheus:
