import java.util.ArrayList;

/** Makes garbage for five seconds, with full collections. With an argument it keeps 40 KB of each round. */
public class Heap {
    public static void main(String[] arguments) throws Exception {
        var kept = new ArrayList<byte[]>();
        for (int round = 0; round < 1000; round++) {
            kept.add(new byte[40_000]);
            if (arguments.length == 0) kept.clear();
            if (round % 50 == 0) System.gc();
            Thread.sleep(4);
        }
        System.out.println("served");
    }
}
