# The transit queues on ZeroMQ: a primary forwarder, and a hot spare beside it.
version: 1

transports:
  queue:
    urls:
      - ${PRIMARY_URL:-zmq://127.0.0.1:5566?sub=5567}
      - ${SPARE_URL:-zmq://127.0.0.1:5576?sub=5577}
    zeromq: {listen_all: true} # subscribers are at the spare before the publishers arrive

channels:
  realtime: {address: bhs_queue, format: realtime, delivery: at-most-once}
  inference: {address: inference_queue, delivery: at-most-once}
  predictions: {address: time, format: raw, delivery: at-most-once}

subscriptions:
  # The fleet is split among the subscriptions named engine.*, however many there are.
  engine.1: {channel: realtime, type: transit.report, delivery: at-most-once}
  engine.2: {channel: realtime, type: transit.report, delivery: at-most-once}
  data.positions: {channel: inference, delivery: at-most-once}
  data.predictions: {channel: predictions, type: transit.predictions, delivery: at-most-once}
  archive.realtime: {channel: realtime, type: transit.report, delivery: at-most-once, prefetch: 4096}
  archive.inference: {channel: inference, delivery: at-most-once, prefetch: 4096}
