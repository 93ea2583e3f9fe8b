transports:
  main:
    url: ${BROKER_URL:-embedded:./data} # or amqp://..., nats://...
channels:
  orders: {transport: main}
subscriptions:
  shipping: {channel: orders}
