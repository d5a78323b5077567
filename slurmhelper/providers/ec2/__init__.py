"""The `ec2` provider: Amazon EC2 instances from a launch template."""
