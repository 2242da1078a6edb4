# A harmless package that uses the usual stages. It writes only to its own work folder, which is
# inside the state folder. Change `version` or `config` and apply it again to see other stages run.
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata:
  name: hello
spec:
  packages:
  - name: hello
    version: "1.0"
    env:
      GREETING: Hello
    config:
      hello.conf: |
        audience=world
    stages:
      prepare:
        run: uname -srm > kernel.txt
        check: test -s kernel.txt
      apply:
        run: |
          echo "$GREETING from $NODEKEEPER_NODE, running $(cat kernel.txt)" | tee greeting.txt
          echo "$NODEKEEPER_VERSION" > version.txt
        check: test "$(cat version.txt)" = "$NODEKEEPER_VERSION"
      config:
        run: cp "$NODEKEEPER_CONFIG_DIR/hello.conf" hello.conf
        check: cmp "$NODEKEEPER_CONFIG_DIR/hello.conf" hello.conf
      uninstall:
        run: rm -f greeting.txt version.txt hello.conf
