import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Makes garbage for five seconds. With `leak` it keeps 40 KB of each round. With `busy` the collector is left to itself,
 * and otherwise it is called. With `paced` it waits for the watcher to journal each collection, or with `busy` a
 * sample, as on a busy machine the watcher's samples are too few to see them all.
 */
public class Heap {
    static volatile byte[] garbage;

    static String journal() throws Exception {
        String folder = System.getenv("LEAKBLAME_CAPTURE").replaceAll(".*:", "");
        return new String(Files.readAllBytes(Paths.get(folder, "journal.jsonl")));
    }

    static void waitUntilJournalled(int collections) throws Exception {
        while (!journal().contains("\"old_collections\":" + collections + ",")) Thread.sleep(100);
    }

    static void waitForASample() throws Exception {
        int last = journal().lastIndexOf("old_collections");
        while (journal().lastIndexOf("old_collections") == last) Thread.sleep(20);
    }

    public static void main(String[] arguments) throws Exception {
        List<String> options = Arrays.asList(arguments);
        List<byte[]> kept = new ArrayList<>();
        for (int round = 0; round < 1000; round++) {
            kept.add(new byte[40_000]);
            if (!options.contains("leak")) kept.clear();
            for (int more = 0; options.contains("busy") && more < 20; more++) garbage = new byte[40_000];
            if (!options.contains("busy") && round % 50 == 0) System.gc();
            if (options.contains("paced") && options.contains("busy") && round % 25 == 0) waitForASample();
            else if (options.contains("paced") && round % 50 == 0) waitUntilJournalled(round / 50 + 1);
            Thread.sleep(4);
        }
        System.out.println("served");
    }
}
