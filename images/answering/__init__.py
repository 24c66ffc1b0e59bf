"""What the tasks that answer prompts share: OpenAI's routes on a Unix socket, prompts, sampling and encoders' heads."""

# Seen from the step's scratch folder. The builder connects to it; the step needs no network.
SOCKET = "../model.sock"
