import { type Cleanup, combineCleanups } from "../common/callbacks.js";
import { getCurrentPath, getPathAndTitle } from "./location.js";
import type { PageRuntime } from "./runtime.js";
import { isEmpty, type JsonSchema, type Values } from "./schema.js";

/** A page of the app. Each `:param` in its path becomes an argument of `navigate`. */
export interface Route {
  name: string;
  path: string;
  description?: string;
}

const PATH_PARAMETER = /:([A-Za-z_]\w*)/g;

/**
 * Register the action `navigate` for `routes`, and the current route as context.
 *
 * @throws Error if a route has the reserved parameter `:page`.
 */
export function registerNavigation(
  runtime: PageRuntime,
  navigate: (path: string) => unknown,
  routes: readonly Route[],
): Cleanup {
  const removeAction = runtime.actions.register({
    name: "navigate",
    description: ["Open a page of the app.", ...routes.map(describeRoute)].join("\n"),
    parameters: createParametersSchema(routes),
    lenient: true,
    // The current route does not mount again, so there is no registration to wait for.
    navigates: (params) => params.page !== findCurrentRoute(routes)?.name,
    async handler(params) {
      const path = buildTargetPath(routes, params);
      await navigate(path);
      return { success: true, navigatedTo: path };
    },
  });
  const removeContext = runtime.addContext(() => ({
    name: "current-page",
    data: { page: findCurrentRoute(routes)?.name, ...getPathAndTitle() },
  }));
  return combineCleanups([removeAction, removeContext]);
}

function getParameterNames(route: Route): string[] {
  return (route.path.match(PATH_PARAMETER) ?? []).map((parameter) => parameter.slice(1));
}

function describeRoute(route: Route): string {
  const parameterNames = getParameterNames(route);
  const requirements = parameterNames.length ? ` (needs ${parameterNames.join(", ")})` : "";
  const description = route.description ? `: ${route.description}` : "";
  return `- ${route.name}${requirements}${description}`;
}

function createParametersSchema(routes: readonly Route[]): JsonSchema {
  const properties: Record<string, JsonSchema> = {
    page: { type: "string", enum: routes.map(({ name }) => name) },
  };
  for (const route of routes) {
    for (const name of getParameterNames(route)) {
      if (name === "page") {
        throw new Error(`The parameter :page is reserved. Rename it in the route ${route.path}.`);
      }
      properties[name] = { type: "string" };
    }
  }
  return { type: "object", properties, required: ["page"] };
}

/** Split `path` into segments, ignoring a hash router's `#` prefix, the query and the fragment. */
function splitPath(path: string): string[] {
  return path
    .replace(/^\/?#|[?#].*/g, "")
    .split("/")
    .filter(Boolean);
}

function isRouteMatch(route: Route, segments: string[]): boolean {
  const patterns = splitPath(route.path);
  const isSegmentMatch = (pattern: string, index: number) =>
    pattern[0] === ":" || pattern === segments[index] || encodeURI(pattern) === segments[index];
  return patterns.length === segments.length && patterns.every(isSegmentMatch);
}

/** Return the route that matches the current path with the fewest parameters. */
function findCurrentRoute(routes: readonly Route[]): Route | undefined {
  const segments = splitPath(getCurrentPath());
  return routes
    .filter((route) => isRouteMatch(route, segments))
    .sort((left, right) => getParameterNames(left).length - getParameterNames(right).length)[0];
}

function isValidSegment(value: unknown): boolean {
  // Browsers resolve "." and ".." as relative segments even when they are percent-encoded.
  return !isEmpty(value) && !/^\.\.?$|^\[object/.test(`${value}`);
}

/** Return the path for a `navigate` call. Throws an error that tells the model how to retry. */
function buildTargetPath(routes: readonly Route[], params: Values): string {
  const route = routes.find(({ name }) => name === params.page);
  if (!route) {
    throw new Error(`Unknown page. Use one of: ${routes.map(({ name }) => name).join(", ")}.`);
  }
  const invalidNames = getParameterNames(route).filter((name) => !isValidSegment(params[name]));
  if (invalidNames.length) {
    throw new Error(`Call navigate again with page "${route.name}" and ${invalidNames}.`);
  }
  return route.path.replace(PATH_PARAMETER, (_, name) => encodeURIComponent(`${params[name]}`));
}
