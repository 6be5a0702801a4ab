import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.delta.tables.DeltaColumnBuilder;
import io.delta.tables.DeltaTable;
import io.delta.tables.DeltaTableBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.sql.Timestamp;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.delta.DeltaLog;
import scala.jdk.javaapi.CollectionConverters;

/** Reads one request a line, in JSON, and answers each with a line: a list of rows, or an error. */
public class SparkShell {
    public static void main(String[] arguments) throws IOException {
        // Some commands print, and that must not pass for an answer.
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);

        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        ObjectMapper json = new ObjectMapper();
        SparkSession spark = SparkSession.builder().getOrCreate();
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            Object answer;
            try {
                answer = serve(spark, json.readTree(line));
            } catch (Exception error) {
                answer = Map.of("error", error.toString());
            }
            answers.println(json.writeValueAsString(answer));
        }
        spark.stop();
    }

    static List<Object> serve(SparkSession spark, JsonNode request) {
        switch (request.get("kind").asText()) {
            case "sql" -> {
                return spark.sql(request.get("text").asText()).collectAsList().stream().map(SparkShell::plain).toList();
            }
            case "create" -> create(spark, request);
            case "clear_cache" -> DeltaLog.clearCache();
            default -> throw new IllegalArgumentException("unknown request " + request);
        }
        return List.of();
    }

    /** Delta has no SQL for generated columns outside Databricks. */
    static void create(SparkSession spark, JsonNode request) {
        DeltaTableBuilder table = DeltaTable.create(spark).tableName("t").location(request.get("location").asText());
        for (Map.Entry<String, JsonNode> entry : request.get("columns").properties()) {
            DeltaColumnBuilder column = DeltaTable.columnBuilder(spark, entry.getKey());
            column.dataType(entry.getValue().asText());
            JsonNode expression = request.get("generated").get(entry.getKey());
            if (expression != null) {
                column.generatedAlwaysAs(expression.asText());
            }
            table.addColumn(column.build());
        }
        for (Map.Entry<String, JsonNode> property : request.get("properties").properties()) {
            table.property(property.getKey(), property.getValue().asText());
        }
        table.partitionedBy(new ObjectMapper().convertValue(request.get("partitions"), String[].class)).execute();
    }

    /** A value in the form that Tarn prints. Spark's own JSON drops the microseconds of a time. */
    static Object plain(Object value) {
        if (value instanceof Row row) {
            Map<String, Object> fields = new LinkedHashMap<>();
            for (String name : row.schema().fieldNames()) {
                fields.put(name, plain(row.getAs(name)));
            }
            return fields;
        }
        if (value instanceof scala.collection.Map<?, ?> map) {
            Map<String, Object> entries = new LinkedHashMap<>();
            CollectionConverters.asJava(map).forEach((key, item) -> entries.put(key.toString(), plain(item)));
            return entries;
        }
        if (value instanceof scala.collection.Seq<?> items) {
            return CollectionConverters.asJava(items).stream().map(SparkShell::plain).toList();
        }
        if (value instanceof Timestamp time) {
            return time.toLocalDateTime().toString();
        }
        if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        }
        return value == null || value instanceof Number || value instanceof Boolean ? value : value.toString();
    }
}
