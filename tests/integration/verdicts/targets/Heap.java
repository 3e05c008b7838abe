import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Makes garbage for five seconds. With `leak` it keeps 40 KB of each round. With `busy` the collector is left to itself,
 * and otherwise it is called.
 */
public class Heap {
    static volatile byte[] garbage;

    public static void main(String[] arguments) throws Exception {
        List<String> options = Arrays.asList(arguments);
        List<byte[]> kept = new ArrayList<>();
        for (int round = 0; round < 1000; round++) {
            kept.add(new byte[40_000]);
            if (!options.contains("leak")) kept.clear();
            for (int more = 0; options.contains("busy") && more < 20; more++) garbage = new byte[40_000];
            if (!options.contains("busy") && round % 50 == 0) System.gc();
            Thread.sleep(4);
        }
        System.out.println("served");
    }
}
