import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.*;
import org.apache.hadoop.mapred.lib.*;
import org.apache.hadoop.mapred.lib.aggregate.ValueAggregatorReducer;

/** Answers each line of standard input with Hadoop's classes. A line is a question and its arguments, in hex. */
public class Answers {
    static final HexFormat HEX = HexFormat.of();

    public static void main(String[] none) throws Exception {
        for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            List<Text> words = Arrays.stream(line.split(",", -1)).map(word -> new Text(HEX.parseHex(word))).toList();
            JobConf job = new JobConf(false);
            job.set("mapreduce.map.output.key.field.separator", words.get(1).toString());
            job.set("mapreduce.partition.keypartitioner.options", words.get(2).toString());
            job.set("mapreduce.partition.keycomparator.options", words.get(2).toString());
            List<Text> data = words.subList(3, words.size());
            System.out.println(switch (words.get(0).toString()) {
                case "hash" -> partitions(new HashPartitioner<>(), job, data);
                case "fields" -> partitions(new KeyFieldBasedPartitioner<>(), job, data);
                case "order" -> order(job, data);
                case "aggregate" -> aggregate(data);
                default -> lines(data.get(0));
            });
        }
    }

    static String partitions(Partitioner<Text, Text> partitioner, JobConf job, List<Text> keys) {
        partitioner.configure(job);
        return String.join(" ", keys.stream().map(key -> "" + partitioner.getPartition(key, key, 997)).toList());
    }

    /** For each two keys: <, = or >, or ? where the comparator contradicts itself. */
    static String order(JobConf job, List<Text> keys) {
        KeyFieldBasedComparator<Text, Text> comparator = new KeyFieldBasedComparator<>();
        comparator.configure(job);
        StringBuilder signs = new StringBuilder();
        for (int i = 0; i < keys.size(); i++) {
            for (int j = i + 1; j < keys.size(); j++) {
                byte[] a = WritableUtils.toByteArray(keys.get(i)), b = WritableUtils.toByteArray(keys.get(j));
                int sign = Integer.signum(comparator.compare(a, 0, size(keys.get(i)), b, 0, size(keys.get(j))));
                int back = Integer.signum(comparator.compare(b, 0, size(keys.get(j)), a, 0, size(keys.get(i))));
                signs.append(sign == -back ? "<=>".charAt(sign + 1) : '?');
            }
        }
        return signs.toString();
    }

    static int size(Text key) {
        return WritableUtils.getVIntSize(key.getLength()) + key.getLength();
    }

    static String aggregate(List<Text> data) throws IOException {
        StringBuilder line = new StringBuilder();
        Iterator<Text> values = data.subList(1, data.size()).iterator();
        new ValueAggregatorReducer<Text, Text>().reduce(data.get(0), values, (k, v) -> line.append(k + "\t" + v), null);
        return HEX.formatHex(line.toString().getBytes(StandardCharsets.UTF_8));
    }

    static String lines(Text content) throws IOException {
        InputStream stream = new ByteArrayInputStream(content.copyBytes());
        LineRecordReader reader = new LineRecordReader(stream, 0, content.getLength(), new JobConf(false));
        StringBuilder lines = new StringBuilder();
        for (Text line = new Text(); reader.next(new LongWritable(), line); ) {
            lines.append(HEX.formatHex(line.copyBytes()) + "0a");
        }
        return lines.toString();
    }
}
