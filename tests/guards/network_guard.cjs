// Blocks and records each connection or name lookup outside loopback. A test's Node subprocesses
// preload this file through NODE_OPTIONS.

const dns = require("node:dns");
const fs = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const net = require("node:net");

const loopbackAddresses = new net.BlockList();
loopbackAddresses.addSubnet("127.0.0.0", 8, "ipv4");
loopbackAddresses.addAddress("0.0.0.0", "ipv4");
loopbackAddresses.addAddress("::1", "ipv6");
loopbackAddresses.addAddress("::", "ipv6");

function isLoopback(host) {
  if (!host || host.toLowerCase() === "localhost") return true;
  const version = net.isIP(host);
  return version !== 0 && loopbackAddresses.check(host, `ipv${version}`);
}

/** Records a violation and throws, unless `host` is on loopback. */
function checkHost(operation, host) {
  if (isLoopback(host)) return;
  const message = `${operation} to '${host}' is outside loopback`;
  const logPath = process.env.TEST_GUARD_LOG;
  if (logPath) fs.appendFileSync(logPath, `${message} (Node process ${process.pid})\n`);
  throw new Error(message);
}

/** Returns the host in the arguments of `Socket.connect`, or undefined for a Unix socket. */
function getConnectHost(first, second) {
  const options = Array.isArray(first) ? first[0] : first; // `net.connect` passes an array.
  if (typeof options === "object") return options.path ? undefined : options.host;
  return typeof second === "string" ? second : undefined;
}

function guardMethod(owner, name, getHost) {
  owner[name] = new Proxy(owner[name], {
    apply(method, receiver, parameters) {
      checkHost(name, getHost(...parameters));
      return Reflect.apply(method, receiver, parameters);
    },
  });
}

guardMethod(net.Socket.prototype, "connect", getConnectHost);
guardMethod(dns, "lookup", (host) => host);
guardMethod(dns.promises, "lookup", (host) => host);
syncBuiltinESMExports();

module.exports = { checkHost, getConnectHost };
