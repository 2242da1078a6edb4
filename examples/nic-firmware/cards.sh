# shellcheck shell=sh

# The PCI address of each card with our board. With an argument, only those not running that version.
cards() {
  for device in /sys/class/infiniband/*; do
    [ "$(cat "$device/board_id" 2>/dev/null)" = "$PSID" ] || continue
    [ ! -e "$device/device/physfn" ] || continue
    [ "$(cat "$device/fw_ver")" != "${1:-}" ] || continue
    # Both ports of a card share its flash.
    basename "$(readlink -f "$device/device")" | sed 's/\.[0-7]$/.0/'
  done | sort -u
}

outdated_cards() {
  cards "$NODEKEEPER_VERSION"
}

is_flashed() {
  mstflint --device "$1" query | grep -qx "FW Version: *$NODEKEEPER_VERSION"
}
