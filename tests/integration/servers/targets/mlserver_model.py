"""MLServer's settings name this class."""

from frameworks import keep
from mlserver import MLModel, types


class Model(MLModel):
    async def predict(self, payload):
        leaks = payload.inputs[0].data
        for leak in leaks:
            keep(leak)
        output = types.ResponseOutput(name="y", shape=[len(leaks), 1], datatype="INT32", data=[0] * len(leaks))
        return types.InferenceResponse(model_name=self.name, outputs=[output])
