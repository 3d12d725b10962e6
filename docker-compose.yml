# docker compose up --build --wait
#
# The status page is then at http://127.0.0.1:7480/.
#
# The processes listen beyond loopback, hence --insecure, but only inside the project's own network. The two published
# ports are on the host's loopback. With OPMESH_TOKEN in the environment, every call needs that token.

x-process: &process
  image: ${COMPOSE_PROJECT_NAME}-opmesh
  pull_policy: never
  restart: unless-stopped
  environment:
    OPMESH_TOKEN: ${OPMESH_TOKEN:-}
    OPMESH_LOG_FORMAT: ${OPMESH_LOG_FORMAT:-text}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    # The standard gRPC health service. A worker is healthy once it has joined.
    test: [CMD, python, -m, opmesh_server.cli.health, "127.0.0.1:7470"]
    interval: 5s
    timeout: 10s
    start_period: 60s

x-worker: &worker
  <<: *process
  depends_on: [coordinator]
  volumes: ["./data:/data:ro"]

services:
  coordinator:
    <<: *process
    # Only this service builds. The others use its image.
    build: .
    command: coordinator --listen 0.0.0.0:7470 --http 0.0.0.0:7480 --insecure
    ports: ["127.0.0.1:${OPMESH_PORT:-7470}:7470", "127.0.0.1:${OPMESH_HTTP_PORT:-7480}:7480"]

  worker:
    <<: *worker
    command: worker --coordinator coordinator:7470 --job worker --listen 0.0.0.0:7470 --insecure --data-root /data
    deploy:
      replicas: 2

  ps:
    <<: *worker
    command: worker --coordinator coordinator:7470 --job ps --listen 0.0.0.0:7470 --insecure --data-root /data
