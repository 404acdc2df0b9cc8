package rival;

import java.util.Arrays;
import java.util.Map;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;

/** The keyed state of a job or task. Public, as Flink requires of a POJO. */
public final class Job {
  static final TypeInformation<Job> TYPE =
      Types.POJO(
          Job.class,
          Map.of(
              "row", Tables.JOB_TYPE,
              "lastEvent", Types.ENUM(Step.class),
              "lastTime", Types.LONG,
              "seen", Types.PRIMITIVE_ARRAY(Types.LONG)));

  /** Its `jobs` row so far. Null once it has ended. */
  public GenericRecord row;

  public Step lastEvent;
  public long lastTime;

  /** The hashes of its events. */
  public long[] seen = {};

  /** False for a duplicate. */
  boolean remember(long identity) {
    for (long earlier : seen) {
      if (earlier == identity) {
        return false;
      }
    }
    seen = Arrays.copyOf(seen, seen.length + 1);
    seen[seen.length - 1] = identity;
    return true;
  }
}
