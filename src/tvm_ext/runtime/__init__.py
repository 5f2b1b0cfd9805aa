"""Device memory, command queues, launches and devices. Nothing here needs TVM."""
