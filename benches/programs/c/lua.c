// crate: lua-src@551.1.1
// sources: lua-5.4.9/*.c
// flags: -Ilua-5.4.9 -DLUA_USE_JUMPTABLE=0 -Dluai_makeseed(L)=0
#include "common.h"
#include "lauxlib.h"
#include "lualib.h"

static const char script[] =
    "local text, counts, words = ..., {}, {}\n"
    "for word in text:gmatch('%a+') do counts[word] = (counts[word] or 0) + 1 end\n"
    "for word in pairs(counts) do words[#words + 1] = word end\n"
    "table.sort(words, function(a, b) if counts[a] ~= counts[b] then return counts[a] > counts[b] end return a < b "
    "end)\n"
    "local function paths(x, y) if x == 0 or y == 0 then return 1 end return paths(x - 1, y) + paths(x, y - 1) end\n"
    "local inside = 0\n"
    "for row = -30, 30 do for column = -60, 20 do\n"
    "  local z, n = {re = 0.0, im = 0.0}, 0\n"
    "  while n < 40 and z.re * z.re + z.im * z.im < 4 do\n"
    "    z.re, z.im, n = z.re * z.re - z.im * z.im + column / 30, 2 * z.re * z.im + row / 30, n + 1\n"
    "  end\n"
    "  inside = inside + n\n"
    "end end\n"
    "return table.concat(words, ' ') .. paths(10, 10) .. inside";

uint64_t run(const unsigned char *text, size_t size) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    if (luaL_loadstring(lua, script)) abort();
    lua_pushlstring(lua, (const char *)text, size);
    if (lua_pcall(lua, 1, 1, 0)) abort();
    const char *result = lua_tolstring(lua, -1, &size);
    uint64_t sum = digest(result, size);
    lua_close(lua);
    return sum;
}
