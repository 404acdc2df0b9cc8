package rival;

import java.io.IOException;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.Path;
import org.apache.flink.formats.parquet.ParquetWriterFactory;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.hadoop.conf.Configuration;
import org.apache.parquet.avro.AvroParquetWriter;
import org.apache.parquet.hadoop.ParquetWriter;
import org.apache.parquet.hadoop.metadata.CompressionCodecName;
import org.apache.parquet.io.OutputFile;

/** Flink's file sink, with zstd Parquet. A file is published by the checkpoint that closes it. */
final class ParquetSink {
  static FileSink<GenericRecord> of(java.nio.file.Path folder, Schema schema) {
    var format = new ParquetWriterFactory<GenericRecord>(file -> writer(file, schema));
    return FileSink.forBulkFormat(new Path(folder.resolve("date=all").toString()), format)
        .withBucketAssigner(new BasePathBucketAssigner<>())
        .withOutputFileConfig(OutputFileConfig.builder().withPartSuffix(".parquet").build())
        .build();
  }

  private static ParquetWriter<GenericRecord> writer(OutputFile file, Schema schema)
      throws IOException {
    var settings = new Configuration(false);
    settings.setInt("parquet.compression.codec.zstd.level", 1); // as pyarrow does
    settings.setBoolean("parquet.avro.write-old-list-structure", false);
    return AvroParquetWriter.<GenericRecord>builder(file)
        .withConf(settings)
        .withSchema(schema)
        .withDataModel(new GenericData())
        .withCompressionCodec(CompressionCodecName.ZSTD)
        .withSizeStatisticsEnabled(false)
        // Nearly every value differs.
        .withDictionaryEncoding("time", false)
        .withDictionaryEncoding("job_id", false)
        .withDictionaryEncoding("seconds_since_last_event", false)
        .build();
  }
}
