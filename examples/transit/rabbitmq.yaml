# The same queues on RabbitMQ, where each subscription keeps its messages until they are handled.
version: 1

transports:
  queue:
    url: ${BROKER_URL:-amqp://guest:guest@127.0.0.1:5672/}

channels:
  realtime: {address: bhs_queue, format: realtime}
  inference: {address: inference_queue}
  predictions: {address: time, format: raw}

subscriptions:
  engine.1: {channel: realtime, type: transit.report}
  engine.2: {channel: realtime, type: transit.report}
  data.positions: {channel: inference}
  data.predictions: {channel: predictions, type: transit.predictions}
  archive.realtime: {channel: realtime, type: transit.report, prefetch: 4096}
  archive.inference: {channel: inference, prefetch: 4096}
