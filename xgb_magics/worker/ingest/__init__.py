"""From the ETL's Arrow batches to encoded blocks, each addressed to a worker."""
