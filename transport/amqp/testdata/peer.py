"""A plain pika client. usage: peer.py URL publish|consume|call|serve"""
import datetime
import decimal
import json
import sys

import pika

url, role = sys.argv[1:]
channel = pika.BlockingConnection(pika.URLParameters(url)).channel()


def show(method, properties, body):
    print(json.dumps({
        "key": method.routing_key, "id": properties.message_id, "type": properties.type,
        "correlation": properties.correlation_id, "mode": properties.delivery_mode,
        "headers": properties.headers, "body": body.decode(),
    }), flush=True)


def bind():
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, "events", "python.#")
    print("ready", flush=True)
    return channel.consume(queue, auto_ack=True)


if role == "publish":
    channel.confirm_delivery()
    channel.basic_publish("events", "a.b", '"hello"', pika.BasicProperties(
        message_id="p-1", type="note", correlation_id="entity", timestamp=1789000000,
        headers={"n": 7, "price": decimal.Decimal("1.25"), "list": [1, "two"], "at": datetime.datetime(2026, 1, 2, 3, 4, 5)}))
elif role == "consume":
    show(*next(bind()))
elif role == "call":
    replies = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_publish("events", "a.b", '"ping"', pika.BasicProperties(type="note", reply_to=replies, correlation_id="call-1"))
    show(*next(channel.consume(replies, auto_ack=True)))
elif role == "serve":
    _, request, body = next(bind())
    channel.basic_publish("", request.reply_to, body.upper(), pika.BasicProperties(correlation_id=request.correlation_id))
channel.connection.close()
