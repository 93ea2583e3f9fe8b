# The servers for pawpulse, on loopback only and with their stock credentials.
name: pawpulse

services:
  rabbitmq:
    image: rabbitmq:4-management
    hostname: rabbitmq # RabbitMQ keeps its data under its host's name
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672 # the management page: guest, guest
    volumes:
      - rabbitmq:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 2s
      retries: 60

  mosquitto:
    image: eclipse-mosquitto:2
    ports:
      - 127.0.0.1:1883:1883
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    healthcheck:
      test: [CMD, mosquitto_pub, -t, health, -n]
      interval: 2s
      retries: 30

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes"]
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    ports:
      - 127.0.0.1:4318:4318 # OTLP over HTTP
      - 127.0.0.1:16686:16686 # the traces
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318

volumes:
  rabbitmq:
  mosquitto:
  redis:
