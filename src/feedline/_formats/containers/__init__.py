"""Files that hold many samples: tars, TFRecords, RecordIO and LMDB."""
