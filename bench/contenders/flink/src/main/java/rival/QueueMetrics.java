package rival;

import java.util.EnumMap;
import java.util.Map;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.Histogram;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.runtime.metrics.DescriptiveStatisticsHistogram;

/** One queue's series. Flink's histograms take integers and keep the latest samples. */
final class QueueMetrics {
  private static final int SAMPLES = 1024;

  final Map<Step, Counter> events = new EnumMap<>(Step.class);
  final Map<Step, Counter> finished = new EnumMap<>(Step.class);
  final Histogram waitMillis;
  final Histogram runMillis;

  QueueMetrics(MetricGroup operator, String cluster, String queue) {
    MetricGroup group = operator.addGroup("cluster", cluster).addGroup("queue", queue);
    for (Step step : Step.values()) {
      events.put(step, group.addGroup("event", step.text.toString()).counter("events"));
      if (step.ends()) {
        finished.put(step, group.addGroup("state", step.state.toString()).counter("jobs_finished"));
      }
    }
    waitMillis = group.histogram("job_wait_millis", new DescriptiveStatisticsHistogram(SAMPLES));
    runMillis = group.histogram("job_run_millis", new DescriptiveStatisticsHistogram(SAMPLES));
  }
}
