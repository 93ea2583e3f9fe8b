version: 1
transports:
  main:
    url: embedded:./data # replaced by BROKER_URL, or else by a temporary folder
channels:
  bank: {transport: main}
subscriptions:
  # A prefetch of 1 makes the broker give the second withdrawal to the other instance.
  bank.naive: {channel: bank, topics: ["orders.naive"], prefetch: 1, retry: []}
  bank.stateful: {channel: bank, topics: ["orders.stateful"], prefetch: 1, retry: []}
  bank.strict: {channel: bank, topics: ["orders.strict"], prefetch: 1, retry: []}
  bank.available: {channel: bank, topics: ["orders.available"], prefetch: 1, retry: []}
  # bank.partitioned is bank.stateful with partitions: 4, added where the broker has them.
  bank.balances: {channel: bank, topics: ["balances"], retry: []}
  bank.audit: {channel: bank, topics: ["receipts"], retry: []}
