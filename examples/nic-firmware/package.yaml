# Needs mstflint on the node. It touches only cards whose board is $PSID.
# A flash that is cut short is never repeated unasked.
ifKilled: hold
attempts: 1
timeout: 45m
interrupt: {type: reboot}
needed: |
  . "$NODEKEEPER_PACKAGE_DIR/cards.sh"
  [ -n "$(cards)" ] || { echo "no card has the PSID $PSID" && exit 2; }
  [ -n "$(outdated_cards)" ]
stages:
  prepare:
    check: |
      mstflint --image "$NODEKEEPER_PACKAGE_DIR/firmware.bin" query >image
      grep -qx "FW Version: *$NODEKEEPER_VERSION" image
      grep -qx "PSID: *$PSID" image
  apply:
    run: |
      . "$NODEKEEPER_PACKAGE_DIR/cards.sh"
      for card in $(outdated_cards); do
        is_flashed "$card" && continue
        [ -e "$card.bin" ] || { mstflint --device "$card" ri reading.bin && mv reading.bin "$card.bin"; }
        mstflint --yes --device "$card" --image "$NODEKEEPER_PACKAGE_DIR/firmware.bin" burn
      done
    check: |
      . "$NODEKEEPER_PACKAGE_DIR/cards.sh"
      for card in $(cards); do is_flashed "$card"; done
  postInterrupt:
    check: |
      . "$NODEKEEPER_PACKAGE_DIR/cards.sh"
      [ -z "$(outdated_cards)" ]
  # Puts back the images that were read from the cards before their first flash.
  uninstall:
    run: |
      for saved in *:*.bin; do
        [ ! -e "$saved" ] || mstflint --yes --device "${saved%.bin}" --image "$saved" burn
      done
    check: |
      for saved in *:*.bin; do
        [ ! -e "$saved" ] || mstflint --device "${saved%.bin}" verify
      done
