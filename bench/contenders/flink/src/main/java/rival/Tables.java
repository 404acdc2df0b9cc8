package rival;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.apache.avro.Schema;
import org.apache.avro.Schema.Field;
import org.apache.avro.Schema.Type;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.formats.avro.typeutils.GenericRecordAvroTypeInfo;

/** The rows' schemas, derived from the event's. Times stay microseconds, and text stays UTF-8. */
final class Tables {
  static final List<String> CARRIED =
      List.of(
          "queue", "job_set", "owner", "account", "name", "priority_class", "cpu", "memory_bytes",
          "gpu", "ephemeral_storage_bytes", "num_nodes", "time_limit_seconds", "eligible_at",
          "labels", "gpu_type", "billing_units");

  static final Schema WIRE = wireSchema();
  private static final Schema TIMESTAMP = WIRE.getField("time").schema();

  /** The event's fields and more, so that an event is decoded straight into its row. */
  static final Schema EVENTS =
      record(
          WIRE.getFullName(),
          WIRE.getFields().stream().map(Field::name),
          optional("state", Schema.create(Type.STRING)),
          optional("previous_event", Schema.create(Type.STRING)),
          optional("seconds_since_last_event", Schema.create(Type.DOUBLE)),
          optional("num_runs", Schema.create(Type.INT)));

  static final Schema JOBS =
      record(
          "rival.JobRow",
          Stream.concat(Stream.of("cluster", "job_id"), CARRIED.stream()),
          optional("state", Schema.create(Type.STRING)),
          optional("submitted_at", TIMESTAMP),
          optional("started_at", TIMESTAMP),
          optional("ended_at", TIMESTAMP),
          optional("wait_seconds", Schema.create(Type.DOUBLE)),
          optional("run_seconds", Schema.create(Type.DOUBLE)),
          optional("num_runs", Schema.create(Type.INT)));

  static final GenericRecordAvroTypeInfo EVENT_TYPE = new GenericRecordAvroTypeInfo(EVENTS);
  static final GenericRecordAvroTypeInfo JOB_TYPE = new GenericRecordAvroTypeInfo(JOBS);

  /** Positions in an `events` row, which are quicker than names. */
  static final class InEvent {
    static final int TIME = at("time"), CLUSTER = at("cluster"), JOB_ID = at("job_id");
    static final int EVENT = at("event"), TASK_ID = at("task_id"), EVENT_ID = at("event_id");
    static final int QUEUE = at("queue"), STATE = at("state"), NUM_RUNS = at("num_runs");
    static final int PREVIOUS = at("previous_event"), SECONDS = at("seconds_since_last_event");
    static final int[] CARRIED = Tables.CARRIED.stream().mapToInt(InEvent::at).toArray();

    private static int at(String name) {
      return EVENTS.getField(name).pos();
    }
  }

  /** Positions in a `jobs` row. */
  static final class InJob {
    static final int CLUSTER = at("cluster"), JOB_ID = at("job_id"), STATE = at("state");
    static final int SUBMITTED_AT = at("submitted_at"), STARTED_AT = at("started_at");
    static final int ENDED_AT = at("ended_at"), NUM_RUNS = at("num_runs");
    static final int WAIT_SECONDS = at("wait_seconds"), RUN_SECONDS = at("run_seconds");
    static final int[] CARRIED = Tables.CARRIED.stream().mapToInt(InJob::at).toArray();

    private static int at(String name) {
      return JOBS.getField(name).pos();
    }
  }

  static String key(GenericRecord event) {
    Object task = event.get(InEvent.TASK_ID);
    String job = event.get(InEvent.CLUSTER) + "\0" + event.get(InEvent.JOB_ID);
    return task == null ? job : job + "\0" + task;
  }

  private static Schema wireSchema() {
    try (var text = Tables.class.getResourceAsStream("/job_event.avsc")) {
      return new Schema.Parser().parse(text);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static Schema record(String name, Stream<String> ofTheEvent, Field... derived) {
    var fields = new ArrayList<Field>();
    ofTheEvent.map(WIRE::getField).forEach(field -> fields.add(new Field(field, field.schema())));
    fields.addAll(List.of(derived));
    return Schema.createRecord(name, null, null, false, fields);
  }

  private static Field optional(String name, Schema type) {
    Schema union = Schema.createUnion(Schema.create(Type.NULL), type);
    return new Field(name, union, null, Field.NULL_DEFAULT_VALUE);
  }
}
