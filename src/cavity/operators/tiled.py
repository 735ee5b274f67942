"""A matrix in main memory."""

from cavity.operators.protocol import DataMatrix
from cavity.operators.source_matrix import SourceMatrix


class TiledMatrix(SourceMatrix):
    """The matrix of a `Source` in main memory, visited one cache-sized tile at a time."""

    def on_device(self, device: str) -> DataMatrix:
        from cavity.operators.gpu.placement import upload

        return upload(self.source, device)
