apiVersion: v2
name: stream-svc
description: Batch job events from Kafka to live metrics and an exactly-once Parquet lake
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [kafka, parquet, prometheus, slurm, htcondor]
