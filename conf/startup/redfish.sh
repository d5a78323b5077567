#!/bin/sh
# Start-up script for a server that Redfish switches on. Run it at every boot, from a unit that is
# After=network-online.target remote-fs.target, in place of enabling slurmd. The server's short
# host name is its Slurm node's name.
set -eu

# Whatever must work before a job arrives: mounts, drivers, a check of the devices. A failure here
# keeps slurmd from starting, so that no job lands on a broken node.
prepare() {
    systemctl start munge
}

prepare
systemctl restart slurmd
