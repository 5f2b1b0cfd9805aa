"""Running a driver on another machine: the agent that travels there, and the protocol that it speaks."""
