#!/bin/sh
# Runs in a node. Prints the number of cores, the machine's stolen and total CPU ticks, and then this shell's CPU time
# in nanoseconds before and after each of five runs of a fixed loop. Reports are comparable only while the loop is unchanged.
nproc
read -r _ user nice system idle iowait irq softirq steal _ </proc/stat
echo "$steal" $((user + nice + system + idle + iowait + irq + softirq + steal))
# The kernel updates that time when the shell stops running, as it does to wait for `cut`.
cut -d' ' -f1 "/proc/$$/schedstat"
for _ in 1 2 3 4 5; do
  round=0
  while [ "$round" -lt 10000 ]; do round=$((round + 1)); done
  cut -d' ' -f1 "/proc/$$/schedstat"
done
