# A file for production: none of its servers, files or variables exists in a test.
version: 1
transports:
  main:
    urls: ["amqps://${SHOP_RABBIT_1}", "amqps://${SHOP_RABBIT_2}"]
    username: shop
    password: ${SHOP_PASSWORD}
    tls: {ca_file: missing/ca.pem}
    spool: {dir: missing/spool, max_bytes: "${SHOP_SPOOL_BYTES}"}
    declare: false
    amqp: {heartbeat: "${SHOP_HEARTBEAT}"}
  tills:
    url: ${SHOP_MQTT_URL}
    mqtt: {client_id: "${SHOP_POD}"}
  feed:
    url: kafka://${SHOP_KAFKA}
    kafka: {acks: all}

channels:
  tills: {transport: tills, format: raw, mqtt: {retain: true}}
  orders: {transport: main}
  invoices: {transport: main, declare: false}
  ticker: {transport: feed, delivery: at-most-once}

subscriptions:
  tills.in: {channel: tills, failures: main}
  billing:
    channel: orders
    topics: [order.#]
    prefetch: ${SHOP_PREFETCH:-8}
    amqp: {queue_type: classic}
  ledger: {channel: orders, topics: [entry], ordered: true, partitions: 4}
  mail: {channel: invoices, retry: [1s], declare: false}
  screens: {channel: ticker, delivery: at-most-once}

bridges:
  tills: {subscription: tills.in, match: "{till}.sale", to: orders, topic: "order.{till}", type: order}
