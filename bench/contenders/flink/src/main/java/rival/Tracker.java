package rival;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.flink.util.OutputTag;
import rival.Tables.InEvent;
import rival.Tables.InJob;

/** The plain loop's work on each event. It emits `events` rows, and `jobs` rows on the side. */
final class Tracker extends KeyedProcessFunction<String, GenericRecord, GenericRecord> {
  static final OutputTag<GenericRecord> ENDED = new OutputTag<>("jobs", Tables.JOB_TYPE);
  static final String CONSUMED = "consumed";
  private static final long ODD_MULTIPLIER = 0x9E3779B97F4A7C15L;

  private record Queue(Object cluster, Object name) {}

  private transient ValueState<Job> state;
  private transient Map<Queue, QueueMetrics> queues;
  private transient LongCounter consumed;

  @Override
  public void open(OpenContext context) {
    state = getRuntimeContext().getState(new ValueStateDescriptor<>("job", Job.TYPE));
    queues = new HashMap<>();
    consumed = getRuntimeContext().getLongCounter(CONSUMED);
  }

  @Override
  public void processElement(GenericRecord event, Context context, Collector<GenericRecord> rows)
      throws IOException {
    consumed.add(1L);
    Step step = Step.BY_TEXT.get(event.get(InEvent.EVENT));
    Job job = Objects.requireNonNullElseGet(state.value(), Job::new);
    if (!job.remember(identity(event, step))) {
      return;
    }
    if (job.row == null) {
      job.row = newRow(event);
    }
    carry(job.row, event);
    QueueMetrics metrics = metricsOf(event);
    if (step != Step.USAGE) {
      move(job, event, step, metrics);
    }
    event.put(InEvent.STATE, job.row.get(InJob.STATE));
    event.put(InEvent.NUM_RUNS, job.row.get(InJob.NUM_RUNS));
    metrics.events.get(step).inc();
    rows.collect(event);
    if (step.ends()) {
      if (event.get(InEvent.TASK_ID) == null) {
        context.output(ENDED, end(job, step, metrics));
      }
      job.row = null;
      job.lastEvent = null;
    }
    state.update(job);
  }

  private static long identity(GenericRecord event, Step step) {
    long hash = (long) event.get(InEvent.TIME) * ODD_MULTIPLIER + step.ordinal();
    return hash * ODD_MULTIPLIER + Objects.hashCode(event.get(InEvent.EVENT_ID));
  }

  private static GenericRecord newRow(GenericRecord event) {
    GenericRecord row = new GenericData.Record(Tables.JOBS);
    row.put(InJob.CLUSTER, event.get(InEvent.CLUSTER));
    row.put(InJob.JOB_ID, event.get(InEvent.JOB_ID));
    row.put(InJob.NUM_RUNS, 0);
    return row;
  }

  private static void carry(GenericRecord row, GenericRecord event) {
    for (int i = 0; i < InEvent.CARRIED.length; i++) {
      Object given = event.get(InEvent.CARRIED[i]), known = row.get(InJob.CARRIED[i]);
      // HashMap, since a failing test for an interface is slow.
      boolean absent = given == null || given instanceof HashMap<?, ?> map && map.isEmpty();
      if (absent && known != null) {
        event.put(InEvent.CARRIED[i], known);
      } else {
        row.put(InJob.CARRIED[i], given);
      }
    }
  }

  private static void move(Job job, GenericRecord event, Step step, QueueMetrics metrics) {
    GenericRecord row = job.row;
    long time = (long) event.get(InEvent.TIME);
    if (job.lastEvent != null) {
      double seconds = (time - job.lastTime) / 1e6;
      event.put(InEvent.PREVIOUS, job.lastEvent.text);
      event.put(InEvent.SECONDS, seconds);
      if (job.lastEvent.runs()) {
        double before = row.get(InJob.RUN_SECONDS) instanceof Double ran ? ran : 0;
        row.put(InJob.RUN_SECONDS, before + seconds);
      }
    }
    row.put(InJob.STATE, step.state);
    job.lastEvent = step;
    job.lastTime = time;
    if (step == Step.SUBMITTED) {
      row.put(InJob.SUBMITTED_AT, time);
    } else if (step == Step.RUNNING) {
      row.put(InJob.NUM_RUNS, (int) row.get(InJob.NUM_RUNS) + 1);
      if (row.get(InJob.STARTED_AT) == null) {
        row.put(InJob.STARTED_AT, time);
        if (row.get(InJob.SUBMITTED_AT) instanceof Long submitted) {
          row.put(InJob.WAIT_SECONDS, (time - submitted) / 1e6);
          metrics.waitMillis.update((time - submitted) / 1000);
        }
      }
    }
  }

  private static GenericRecord end(Job job, Step step, QueueMetrics metrics) {
    job.row.put(InJob.ENDED_AT, job.lastTime);
    metrics.finished.get(step).inc();
    if (job.row.get(InJob.RUN_SECONDS) instanceof Double seconds) {
      metrics.runMillis.update(Math.round(seconds * 1000));
    }
    return job.row;
  }

  private QueueMetrics metricsOf(GenericRecord event) {
    return queues.computeIfAbsent(
        new Queue(event.get(InEvent.CLUSTER), event.get(InEvent.QUEUE)),
        queue ->
            new QueueMetrics(
                getRuntimeContext().getMetricGroup(),
                queue.cluster().toString(),
                Objects.toString(queue.name(), "")));
  }
}
