#!/usr/bin/env bash
# Prints a made-up click log as CSV. Usage: make-clicks.sh ROWS [SEED]
#
# A click depends a little on the price and the device, and mostly on whether the user's taste
# matches the item's kind. No sum of single columns can tell that, so fm and deepfm beat lr.
set -euo pipefail

awk -v rows="${1:?usage: make-clicks.sh ROWS [SEED]}" -v seed="${2:-1}" '
# Park and Miller: exact in a double, so every awk prints the same rows.
function uniform() { state = state * 48271 % 2147483647; return state / 2147483647 }
BEGIN {
  state = seed * 7919 + 1
  split("phone tablet desktop", devices, " ")
  print "clicked,user_id,item,device,price"
  for (i = 0; i < rows; i++) {
    user = int(uniform() * 200); item = int(uniform() * 100); device = 1 + int(uniform() * 3)
    price = 1 + int(uniform() * 9900) / 100
    score = (user % 2 == item % 2 ? 2 : -2) - price / 100 + device / 4 - 0.5
    printf "%d,%d,item%d,%s,%.2f\n", uniform() < 1 / (1 + exp(-score)), user, item, devices[device], price
  }
}'
