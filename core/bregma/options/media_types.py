"""The media types of requests and responses."""

JSON = "application/json"
MULTIPART = "multipart/form-data"
NPY = "application/x-npy"
CSV = "text/csv"
TSV = "text/tab-separated-values"
PARQUET = "application/vnd.apache.parquet"
ARROW = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
NPZ = "application/x-npz"
JSON_LINES = "application/jsonl"
NDJSON = "application/x-ndjson"
ARFF = "text/x-arff"
ZIP = "application/zip"
HTML = "text/html"

FILE_TYPES = (NPY, NPZ, CSV, TSV, PARQUET, ARROW, ARROW_FILE, XLSX, JSON_LINES, NDJSON, ARFF, ZIP)
