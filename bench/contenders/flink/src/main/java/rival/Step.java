package rival;

import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.avro.util.Utf8;

/** The events, each with the state that it leads to. */
public enum Step {
  SUBMITTED("queued"),
  LEASED("leased"),
  STARTING("starting"),
  RUNNING("running"),
  SUSPENDED("suspended"),
  RESUMED("running"),
  HELD("held"),
  RELEASED("queued"),
  PREEMPTED("queued"),
  REQUEUED("queued"),
  SUCCEEDED("succeeded"),
  FAILED("failed"),
  CANCELLED("cancelled"),
  USAGE(null);

  static final Map<Utf8, Step> BY_TEXT = new HashMap<>();

  static {
    for (Step step : values()) {
      BY_TEXT.put(step.text, step);
    }
  }

  final Utf8 text = new Utf8(name().toLowerCase(Locale.ROOT));
  final Utf8 state;

  Step(String state) {
    this.state = state == null ? null : new Utf8(state);
  }

  boolean runs() {
    return this == RUNNING || this == RESUMED;
  }

  boolean ends() {
    return this == SUCCEEDED || this == FAILED || this == CANCELLED;
  }
}
