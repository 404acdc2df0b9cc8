package rival;

import java.io.IOException;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.FastReaderBuilder;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** Flink's own Avro format does not know the single-object header, nor use Avro's fast reader. */
final class SingleObject extends AbstractDeserializationSchema<GenericRecord> {
  private static final int HEADER_BYTES = 10;

  private transient DatumReader<GenericRecord> reader;
  private transient BinaryDecoder decoder;

  SingleObject() {
    super(Tables.EVENT_TYPE);
  }

  @Override
  public void open(InitializationContext context) throws IOException {
    reader = new FastReaderBuilder(new GenericData()).createDatumReader(Tables.WIRE, Tables.EVENTS);
  }

  @Override
  public GenericRecord deserialize(byte[] value) throws IOException {
    int length = value.length - HEADER_BYTES;
    decoder = DecoderFactory.get().binaryDecoder(value, HEADER_BYTES, length, decoder);
    // Not into the last record: a job's state keeps its values.
    return reader.read(null, decoder);
  }
}
