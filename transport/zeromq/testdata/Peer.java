import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HexFormat;
import org.zeromq.ZMQ;

/** A jeromq peer, with the arguments and lines of peer.py. */
public class Peer {
    public static void main(String[] args) throws Exception {
        ZMQ.Context context = ZMQ.context(1);
        ZMQ.Socket pub = context.socket(ZMQ.PUB), sub = context.socket(ZMQ.SUB);
        HexFormat hex = HexFormat.of();
        if (args[0].equals("pub")) {
            pub.connect("tcp://" + args[1]);
            BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = in.readLine()) != null; ) {
                String[] frames = line.split(" ");
                pub.send(hex.parseHex(frames[0]), ZMQ.SNDMORE);
                pub.send(hex.parseHex(frames[1]), 0);
            }
        } else if (args[0].equals("sub")) {
            sub.subscribe(args[2].getBytes("UTF-8"));
            sub.connect("tcp://" + args[1]);
            while (true) {
                StringBuilder line = new StringBuilder("got");
                do {
                    line.append(' ').append(hex.formatHex(sub.recv(0)));
                } while (sub.hasReceiveMore());
                System.out.println(line);
            }
        } else {
            sub.subscribe(new byte[0]);
            sub.bind("tcp://" + args[1]);
            pub.bind("tcp://" + args[2]);
            System.out.println("ready");
            while (true) {
                byte[] frame = sub.recv(0);
                pub.send(frame, sub.hasReceiveMore() ? ZMQ.SNDMORE : 0);
            }
        }
    }
}
