// Runs a script that exercises calls, arithmetic, tables, strings and the collector.

#include "lauxlib.h"
#include "lualib.h"

static const char workload[] =
    "local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end\n"
    "print(fib(29))\n"
    "local composite, primes = {}, {}\n"
    "for i = 1, 400000 do composite[i] = false end\n"
    "for i = 2, #composite do\n"
    "  if not composite[i] then\n"
    "    primes[#primes + 1] = i\n"
    "    for j = 2 * i, #composite, i do composite[j] = true end\n"
    "  end\n"
    "end\n"
    "print(#primes)\n"
    "local spring = {x = 1.0, v = 0.0}\n"
    "for _ = 1, 1000000 do\n"
    "  spring.v = spring.v - spring.x * 0.001\n"
    "  spring.x = spring.x + spring.v * 0.001\n"
    "end\n"
    "print(spring.x)\n"
    "local words = {}\n"
    "for i, p in ipairs(primes) do words[i] = string.format('%x', p * p % 1000003) end\n"
    "table.sort(words)\n"
    "print(select(2, table.concat(words, ' '):gsub('%d%a+', string.upper)))\n"
    "local function tree(n) return n == 0 and {} or {tree(n - 1), tree(n - 1)} end\n"
    "local function size(t) return t[1] and 1 + size(t[1]) + size(t[2]) or 1 end\n"
    "for _ = 1, 4 do print(size(tree(14))) end\n";

int main(void) {
  lua_State *lua = luaL_newstate();
  luaL_requiref(lua, LUA_GNAME, luaopen_base, 1);
  luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
  luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
  return luaL_dostring(lua, workload);
}
