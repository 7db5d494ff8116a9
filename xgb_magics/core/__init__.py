"""What the driver and the workers share: columns, messages, the channel and errors."""
