# PostgreSQL, two replicas and two agents on one machine. See docs/deployment.md.
name: podyard

x-podyard: &podyard
  build: ..
  restart: unless-stopped

x-environment: &environment
  PODYARD_TOKEN: ${PODYARD_TOKEN:?set it to a long random word, as from `openssl rand -hex 32`}
  PODYARD_LOG_FORMAT: json

x-password: &password ${POSTGRES_PASSWORD:?set it to a long random word, as from `openssl rand -hex 32`}

x-server: &server
  <<: *podyard
  environment:
    <<: *environment
    PGPASSWORD: *password
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      # Not urllib, which would send it to a proxy that the environment names.
      - >-
        import http.client, sys;
        site = http.client.HTTPConnection('127.0.0.1:7452');
        site.request('GET', '/readyz');
        sys.exit(site.getresponse().status != 200)
    interval: 5s
    timeout: 5s
    start_period: 60s

x-agent: &agent
  <<: *podyard
  # A root agent runs pods as nobody, who cannot read its token.
  user: "0:0"
  # Supervisors are detached, and something must reap them.
  init: true
  environment:
    <<: *environment
    PODYARD_SERVER: server-a:7451,server-b:7451
  security_opt: ["no-new-privileges:true"]
  depends_on:
    server-a: {condition: service_healthy}
    server-b: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: podyard
      POSTGRES_PASSWORD: *password
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets a new database up listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, podyard]
      interval: 2s
      timeout: 5s
      start_period: 60s

  server-a:
    <<: *server
    command: >-
      serve --db postgresql://podyard@postgres/podyard --advertise server-a:7451
      --listen 0.0.0.0:7451 --http 0.0.0.0:7452 --allow-plaintext
    networks: [default, database]
    ports: ["127.0.0.1:7451:7451", "127.0.0.1:7452:7452"]
    volumes: ["server-a:/data"]

  server-b:
    <<: *server
    command: >-
      serve --db postgresql://podyard@postgres/podyard --advertise server-b:7451
      --listen 0.0.0.0:7451 --http 0.0.0.0:7452 --allow-plaintext
    networks: [default, database]
    ports: ["127.0.0.1:7461:7451", "127.0.0.1:7462:7452"]
    volumes: ["server-b:/data"]

  agent-1:
    <<: *agent
    command: agent --name agent-1 --cpu 2 --memory 2Gi
    volumes: ["agent-1:/data"]

  agent-2:
    <<: *agent
    command: agent --name agent-2 --cpu 2 --memory 2Gi
    volumes: ["agent-2:/data"]

networks:
  # Pods share their agent's network, and have no business with the database.
  database: {internal: true}

volumes:
  postgres:
  server-a:
  server-b:
  agent-1:
  agent-2:
