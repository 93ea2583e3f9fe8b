"""A libzmq peer: pub ADDR | sub ADDR PREFIX | forwarder IN OUT.

Messages go in and out as lines of hexadecimal frames.
"""
import sys

import zmq

mode, *args = sys.argv[1:]
context = zmq.Context()


def socket(kind):
    s = context.socket(kind)
    s.heartbeat_ivl, s.heartbeat_timeout = 20, 60000
    return s


if mode == "pub":
    pub = socket(zmq.PUB)
    pub.connect("tcp://" + args[0])
    for line in sys.stdin:
        pub.send_multipart([bytes.fromhex(frame) for frame in line.split()])
elif mode == "sub":
    sub = socket(zmq.SUB)
    sub.subscribe(args[1])
    sub.connect("tcp://" + args[0])
    while True:
        print("got", *(frame.hex() for frame in sub.recv_multipart()), flush=True)
else:
    front, back = socket(zmq.XSUB), socket(zmq.XPUB)
    front.bind("tcp://" + args[0])
    back.bind("tcp://" + args[1])
    print("ready", flush=True)
    zmq.proxy(front, back)
