package rival;

import java.nio.file.Path;
import java.time.Duration;
import java.util.UUID;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.JobManagerOptions;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.SecurityOptions;
import org.apache.flink.configuration.StateBackendOptions;
import org.apache.flink.configuration.TaskManagerOptions;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * Apache Flink in a local mini cluster. Arguments: brokers, topic, records, lake.
 *
 * <p>State, offsets and files are checkpointed together. It has no reorder window, no `runs` or
 * `tasks` table, and never forgets an ended job.
 */
public final class Main {
  public static void main(String[] arguments) throws Exception {
    long records = Long.parseLong(arguments[2]);
    Path lake = Path.of(arguments[3]).toAbsolutePath();
    var flink = StreamExecutionEnvironment.createLocalEnvironment(1, settings(lake));
    var source = source(arguments[0], arguments[1]);
    var events = flink.fromSource(source, WatermarkStrategy.noWatermarks(), "kafka");
    // One subtask has every key, so keyBy's shuffle would only serialize each event once more.
    var rows =
        DataStreamUtils.reinterpretAsKeyedStream(events, Tables::key, Types.STRING)
            .process(new Tracker(), Tables.EVENT_TYPE);
    rows.sinkTo(ParquetSink.of(lake.resolve("events"), Tables.EVENTS));
    rows.getSideOutput(Tracker.ENDED).sinkTo(ParquetSink.of(lake.resolve("jobs"), Tables.JOBS));

    long consumed = flink.execute().<Long>getAccumulatorResult(Tracker.CONSUMED);
    if (consumed != records) {
      throw new IllegalStateException("consumed " + consumed + " records, not " + records);
    }
  }

  private static Configuration settings(Path lake) {
    return new Configuration()
        .set(PipelineOptions.OBJECT_REUSE, true)
        .set(PipelineOptions.GENERIC_TYPES, false) // a fallback to Kryo is an error
        .set(StateBackendOptions.STATE_BACKEND, "hashmap")
        // The service's flush interval.
        .set(CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofSeconds(60))
        .set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, lake.resolve("_state").toUri().toString())
        // A fault must fail the benchmark, not be retried for ever.
        .set(RestartStrategyOptions.RESTART_STRATEGY, "none")
        .set(SecurityOptions.DELEGATION_TOKENS_ENABLED, false) // or it starts Hadoop's security
        .set(JobManagerOptions.BIND_HOST, "127.0.0.1")
        .set(TaskManagerOptions.BIND_HOST, "127.0.0.1")
        .set(RestOptions.BIND_ADDRESS, "127.0.0.1");
  }

  private static KafkaSource<GenericRecord> source(String brokers, String topic) {
    return KafkaSource.<GenericRecord>builder()
        .setBootstrapServers(brokers)
        .setTopics(topic)
        .setGroupId("flink-" + UUID.randomUUID())
        .setStartingOffsets(OffsetsInitializer.earliest())
        .setBounded(OffsetsInitializer.latest())
        .setValueOnlyDeserializer(new SingleObject())
        .setProperty("max.poll.records", "5000") // fewer handovers between threads
        .setProperty("register.consumer.metrics", "false")
        .build();
  }
}
