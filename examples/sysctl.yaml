# Raises the socket buffer limits, with no drain or reboot. Removal puts the earlier values back.
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata:
  name: sysctl
spec:
  budget: {percent: 25}
  packages:
  - name: sysctl
    version: "1"
    env:
      FILE: /etc/sysctl.d/90-nodekeeper.conf
    config:
      # One `key=value` a line, with no spaces around the `=`.
      settings: |
        net.core.rmem_max=268435456
        net.core.wmem_max=268435456
    needed: |
      cmp -s "$NODEKEEPER_CONFIG_DIR/settings" "$FILE" || exit 0
      while IFS== read -r key value; do
        [ "$(sysctl -n "$key" | xargs)" = "$value" ] || exit 0
      done <"$FILE"
      exit 1
    stages:
      config:
        run: |
          touch earlier
          while IFS== read -r key _; do
            grep -q "^$key=" earlier || echo "$key=$(sysctl -n "$key")" >>earlier
          done <"$NODEKEEPER_CONFIG_DIR/settings"
          install -m 644 "$NODEKEEPER_CONFIG_DIR/settings" "$FILE"
          sysctl --load="$FILE"
        check: |
          cmp "$NODEKEEPER_CONFIG_DIR/settings" "$FILE"
          while IFS== read -r key value; do
            [ "$(sysctl -n "$key" | xargs)" = "$value" ]
          done <"$FILE"
      uninstall:
        run: |
          rm -f "$FILE"
          [ ! -s earlier ] || sysctl --load=earlier
        check: test ! -e "$FILE"
