"""A real MinIO on loopback, with one empty bucket, as a fixture."""

import fleet_minio
import pyarrow.dataset
import pytest


class Minio(fleet_minio.Minio):
    @property
    def env(self):
        """Endpoint, region and keys are all named, so that nothing looks for a cloud account."""
        return self.variables | {"AWS_ENDPOINT_URL_S3": self.variables["AWS_ENDPOINT_URL"], "NO_PROXY": "127.0.0.1"}

    def url(self, prefix):
        return f"s3://{fleet_minio.BUCKET}/{prefix}"

    def filesystem(self):
        return fleet_minio.s3_files(self.variables)

    def samples(self, prefix):
        """A pyarrow dataset, which DuckDB can query without an extension."""
        return pyarrow.dataset.dataset(f"{fleet_minio.BUCKET}/{prefix}/samples", filesystem=self.filesystem())


@pytest.fixture
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio") / "server") as server:
        yield server
